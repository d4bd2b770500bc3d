app_name: runner
header: Small gradient-descent experiments, from YAML to TensorBoard.
footer: Add `--cfg job --resolve` to see every key. `--hydra-help` lists Hydra's own flags.
template: |
  ${hydra.help.header}

  Tasks
    linear        a line through 40 points, with the L1 loss (the default)
    multivariate  regression on several features, in shuffled mini-batches
    logistic      the chance of passing, from hours studied
    plane         a plane through badly scaled points
    blobs         two clouds of points, with momentum
    table         your own CSV, TSV, xlsx or Parquet file

  Groups (swap one with group=option)
  $APP_CONFIG_GROUPS
  Common keys (set one with key=value)
    optimizer.lr (a number or auto), optimizer.momentum, optimizer.weight_decay, seed,
    train.epochs, train.batch_size, train.patience, dataset.standardize, plot.animate

  Examples
    python -m runner task=logistic
    python -m runner task=blobs optimizer=sgd optimizer.lr=0.1
    python -m runner -m task=linear optimizer.lr=0.001,0.01,0.1
    python -m runner -m task=blobs 'optimizer.lr=logspace(1e-5,1,64)' seed=1,2,3
    python -m runner experiment=momentum_vs_plain
    python -m runner task=table dataset.path=houses.csv dataset.target=price
    tensorboard --logdir outputs

  Commands for stored runs and sweeps
    python -m runner predict FOLDER FILE             predictions, as CSV
    python -m runner resume FOLDER [train.epochs=N]  finish, or train for longer
    python -m runner report FOLDER...                plots and report.html

  ${hydra.help.footer}

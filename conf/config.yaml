# A task picks one option of each group and sets its recipe. The command line wins over both.
defaults:
  - _self_
  - dataset: linear
  - model: linear
  - loss: mse
  - optimizer: sgd
  - scheduler: constant
  - task: linear
  - experiment: null

seed: 0  # start values and shuffling
rank_by: loss  # what ranks and stops runs: loss, a metric such as accuracy, or MODULE.FUNCTION
metrics: []    # your own functions of (output, target), beside the built-in metrics
callbacks: []  # your own functions of (model, writer, step), called at each history row
lesson: null   # what a study teaches

dataset:
  seed: 0             # generated data and splits
  standardize: false  # scale with statistics of the training rows
  whiten: false       # also decorrelate; for standardized linear models without weight decay
  val: 0              # fraction of the rows to validate on
  test: null          # fraction of the rows to test on; null keeps the dataset's own test rows
  folds: null         # cross-validate: replaces `val` by fold number `fold` of this many
  fold: 0
  outliers: 0         # fraction of the training targets to throw far off

train:
  epochs: 100
  steps: null       # a budget in optimizer steps instead; patience and warm-up then count steps
  batch_size: null  # null: all rows
  accumulate: 1     # batches for each step
  shuffle: true
  log_every: null   # epochs between history rows; null: ceil(epochs / 2000)
  eval_every: null  # steps between history rows instead; null: a twentieth of `steps`
  patience: null    # stop after this many epochs without a better rank_by, and keep the best weights
  tolerance: null   # stop once the gradient is this small, the classes separate, or the loss stalls
  dtype: float32    # null leaves your module and tensors as they are
  precision: null   # bf16: train under autocast
  device: cpu

sweep:
  samples: null  # draw this many quasi-random settings instead of the whole grid
  prune: false   # drop the worse settings along the way

plot:
  animate: false  # write fit.gif

cluster:
  address: null  # a Dask scheduler; null or `local` trains on this machine's cores

hydra:
  run:
    dir: outputs/${task.name}/${now:%Y-%m-%d_%H-%M-%S}
  sweep:
    dir: outputs/${task.name}/${now:%Y-%m-%d_%H-%M-%S}

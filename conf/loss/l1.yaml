# |error|. Shrugs off outliers, but never settles at a constant rate.
name: l1
reduction: mean

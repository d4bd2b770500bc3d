# One Gaussian cloud for each class. More than two centers need loss=cross_entropy.
name: blobs
centers: [[4, 4], [-4, -4]]
spread: 1
rows_per_class: 200  # to train on
test_rows_per_class: 100

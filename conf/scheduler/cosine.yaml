# Lower the rate to zero along half a cosine, over all the epochs.
name: cosine

# A ring inside a ring.
name: circles
rows: 500
noise: 0.1
inner_radius: 0.5
val: 0.15
test: 0.15

# Two interlocking half circles, which no straight line separates.
name: moons
rows: 500
noise: 0.15
val: 0.15
test: 0.15

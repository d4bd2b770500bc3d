# Hours studied, and whether the exam was passed.
name: hours
hours: [1, 2, 3]
passed: [0, 0, 1]
plot_until: 10

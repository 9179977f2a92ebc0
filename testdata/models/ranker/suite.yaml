# Paths count from this file. Run it with `tfport test`.
model: model
cases:
  - {name: TensorFlow's answers, feed: feed.json, expect: answers.json}
  - {name: one score per example, feed: {user: [7], genre: [drama], price: [[9.5]]}, shapes: {score: [1, 1]}}
  - {name: unknown user, feed: {user: [-1], genre: [drama], price: [[9.5]]}, error: outside a table}

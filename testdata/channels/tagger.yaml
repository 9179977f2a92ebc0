component: tagger
checkpoint: model.ckpt
channels:
  - {name: words, size: 3, vocabulary_size: 5, embedding_dim: 2}
  - {name: labels, size: 2, embedding_dim: -1}
  - {name: tags, size: 1, vocabulary_size: 3, embedding_dim: 3}

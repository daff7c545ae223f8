# Four optimizers by four schedules, on a small CNN for chest X-rays (COVID-19 dataset).
# docs/reference/params.md describes every key. Use a GPU, or `--minutes`.
format: 1
seed: 0 # all randomness follows from it
tasks: [classify]

data:
  source: covid19-xray
  path: data # or the path of a dataset that is too large to copy
split: {val: 0.15, test: 0.2} # fractions, unless the data provides these splits

preprocess:
  size: 255 # long side of the preprocessed images, in pixels
  resize: stretch
  steps: []

augment:
  classify:
    rotation: 15
    scale: [0.85, 1.3]
    shear: 10
    shift: 0.08
    balance: 0.7 # class sampling: 0 is proportional, 1 is uniform

classify: # the classifier that is saved in results/model
  cnn:
    model: convnext_tiny.fb_in22k_ft_in1k
    pretrained: true
    frozen: 0.4 # fraction of the backbone blocks
    size: 224
    steps: 600
    lr: 0.002
    backbone_lr: 0.1
    checks: 1 # about 40 validation images are too few to select a checkpoint

compare:
  protocol: tuned # equal learning rate tuning per experiment; `paper` uses fixed learning rates
  optimizers: [sgd, adam, adagrad, rmsprop]
  schedules: [cyclic, step, exponential, inverse_time]
  cell:
    model: xray_cnn
    size: 255
    epochs: 100
    batch: 64
    checks: 100 # validation passes; the best weights are retained
  paper:
    rates: {sgd: 0.0001, adam: 0.0001, adagrad: 0.0001, rmsprop: 0.0001}
    patience: 10 # validation passes
  trials: 4
  seeds: 5
  share: 0.75 # fraction of the training time under --minutes

compute:
  threads: 1 # per training run; results depend on this, but not on --cores
  device: auto # cuda if available
  precision: auto # bf16 where it is faster

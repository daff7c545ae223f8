# Hypergradient QHM and QHAdam against QHM, QHAdam, SGD and Adam, for fundus images (IDRiD).
# docs/reference/params.md describes every key. Use a GPU, or `--minutes`.
format: 1
seed: 0 # all randomness follows from it
tasks: [classify]

data:
  source: idrid
  path: data # or the path of a dataset that is too large to copy
split: {val: 0.15, test: 0.2} # fractions, unless the data provides these splits

preprocess:
  size: 299 # long side of the preprocessed images, in pixels
  steps: [fundus_crop, gaussian]

augment:
  classify:
    flip_vertical: true
    rotation: 180
    scale: [0.9, 1.2]
    balance: 1 # class sampling: 0 is proportional, 1 is uniform

classify: # the classifier that is saved in results/model
  cnn:
    model: convnext_tiny.fb_in22k_ft_in1k
    pretrained: true
    frozen: 0.4 # fraction of the backbone blocks
    size: 256
    steps: 1000
    lr: 0.002
    backbone_lr: 0.1
    checks: 2 # validation passes; the best weights are retained

compare:
  protocol: tuned # equal learning rate tuning per experiment; `paper` uses fixed learning rates
  optimizers: [hdqhm, hdqhadam, qhm, qhadam, sgd, adam]
  schedules: [constant]
  cell:
    model: [resnet18.tv_in1k, inception_v3.tv_in1k]
    pretrained: true
    size: 299 # Inception's native size; the paper's text specifies no size or initial learning rates
    epochs: 100
    batch: 32
    checks: 100 # validation passes; the best weights are retained
  trials: 4
  seeds: 5
  share: 0.85 # fraction of the training time under --minutes

compute:
  threads: 1 # per training run; results depend on this, but not on --cores
  device: auto # cuda if available
  precision: auto # bf16 where it is faster

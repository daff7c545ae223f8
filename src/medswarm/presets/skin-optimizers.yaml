# SGD, RMSProp and Adam on the SSC network and ResNet-50, for dermoscopy (HAM10000).
# docs/reference/params.md describes every key. Use a GPU, or `--minutes`.
format: 1
seed: 0 # all randomness follows from it
tasks: [classify]

data:
  source: ham10000
  path: data # or the path of a dataset that is too large to copy
split: {val: 0.15, test: 0.2} # fractions, unless the data provides these splits

preprocess:
  size: 224 # long side of the preprocessed images, in pixels
  steps: []

augment:
  classify:
    colour: 0.05
    flip_vertical: true
    rotation: 180
    scale: [0.85, 1.4]
    shear: 10
    balance: 0.7 # class sampling: 0 is proportional, 1 is uniform

classify: # the classifier that is saved in results/model
  cnn:
    model: convnext_tiny.fb_in22k_ft_in1k
    pretrained: true
    frozen: 0.4 # fraction of the backbone blocks
    size: 160
    steps: 3000
    lr: 0.002
    backbone_lr: 0.1
    checks: 2 # validation passes; the best weights are retained

compare:
  protocol: tuned # equal learning rate tuning per experiment; `paper` uses fixed learning rates
  optimizers: [sgd, rmsprop, adam]
  schedules: [constant]
  cell:
    model: [ssc, resnet50.a1_in1k]
    pretrained: true # ResNet-50; SSC starts from random weights
    size: 224
    epochs: 100 # the paper's text specifies neither this nor the size
    batch: 32
    checks: 100 # validation passes; the best weights are retained
  paper:
    rates: {sgd: 0.01, rmsprop: 0.001, adam: 0.001}
  trials: 4
  seeds: 5
  share: 0.75 # fraction of the training time under --minutes

convex: {booth: true} # plot the optimizers' trajectories on the Booth function

compute:
  threads: 1 # per training run; results depend on this, but not on --cores
  device: auto # cuda if available
  precision: auto # bf16 where it is faster

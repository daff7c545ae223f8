# Every stage on synthetic lesion images: offline, with no pretrained weights.
# docs/reference/params.md describes every key. `medswarm list` shows the choices.
format: 1
seed: 0 # all randomness follows from it

data:
  source: demo
  drawn: 480 # number of synthetic images
  path: data # or the path of a dataset that is too large to copy
split: {val: 0.15, test: 0.2} # fractions, unless the data provides these splits

preprocess:
  size: 96 # long side of the preprocessed images, in pixels
  steps: [hair_removal, adaptive_median, clahe]

augment:
  segment: # strong enough to generalize to other cameras
    brightness: 0.15
    contrast: 0.15
    tint: 0.1
    vignette: 0.1 # probability
    scale: [0.6, 1.6]
    flip_vertical: true
  classify:
    colour: 0.05
    flip_vertical: true
    rotation: 180
    scale: [0.85, 1.4]
    balance: 0.7 # class sampling: 0 is proportional, 1 is uniform

search: # runs if the data has masks
  searchers: [sparrow, gwo, random] # random is the baseline
  candidates: 8 # trials per search algorithm
  space: {kind: fcedn} # the paper's 22 hyperparameters; or fcedn_wide, or smp
  cap: {flops_per_pixel: 80000} # filter counts are reduced to fit this limit
  trial: {size: 24, steps: 30}
  finalists: 2
  final: {size: 32, steps: 60}

segment: # the best model on validation is selected
  searched: {size: 48, steps: 200, lr: 0.003}
  unet: {encoder: resnet10t.c3_in1k, pretrained: false, size: 64, steps: 100, lr: 0.003}

classify: # runs if the data has labels; the best model on validation is selected
  cnn:
    model: resnet10t.c3_in1k
    pretrained: false
    size: 64
    steps: 250
    lr: 0.002
    checks: 2 # validation passes; the best weights are retained
  tree: {images: 150, steps: 300} # images per class; steps per node

compare: # every optimizer with every schedule
  optimizers: [momentum, adam]
  schedules: [constant, cosine]
  trials: 2 # learning rates tried per experiment
  seeds: 3
  cell: {model: ssc, size: 32, steps: 100, batch: 16}

compute:
  threads: 1 # per training run; results depend on this, but not on --cores
  device: auto # cuda if available
  precision: auto # bf16 where it is faster

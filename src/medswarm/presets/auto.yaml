# General-purpose defaults for any 2D dataset; the default with --data.
# docs/reference/params.md describes every key. `medswarm list` shows the choices.
format: 1
seed: 0 # all randomness follows from it

data:
  source: local
  path: data # or the path of a dataset that is too large to copy
split: {val: 0.15, test: 0.2} # fractions, unless the data provides these splits

preprocess:
  size: 192 # long side of the preprocessed images, in pixels
  steps: [] # such as [hair_removal, adaptive_median, clahe]

augment:
  segment: # strong enough to generalize to other cameras
    brightness: 0.15
    contrast: 0.15
    tint: 0.1
    vignette: 0.1 # probability
    scale: [0.25, 1.8] # range of the zoom factor; its ends are rare
    moved: 0.5 # probability of scaling, rotation and translation
  classify: # rotation and scaling would blur the texture; classify.cnn.window crops at random instead
    {rotation: 0, scale: [1, 1], shift: 0, colour: 0.05}

search: # runs if the data has masks
  searchers: [gwo, random] # random is the baseline
  candidates: 20 # trials per search algorithm
  space: {kind: fcedn_wide} # or fcedn, the paper's 22 hyperparameters, or smp
  cap: {flops_per_pixel: 100000} # filter counts are reduced to fit this limit
  trial: {size: 32, steps: 100}
  finalists: 3
  final: {size: 64, steps: 300, val_images: 1024}

segment: # the best model on validation is selected
  searched: {size: 64, steps: 3000, lr: 0.003}
  unet: {encoder: resnet18.tv_in1k, pretrained: true, size: 128, steps: 2000, lr: 0.002, backbone_lr: 0.25}

classify: # runs if the data has labels; the best model on validation is selected
  cnn:
    model: convnext_tiny.fb_in22k_ft_in1k
    pretrained: true
    frozen: 0.4 # fraction of the backbone blocks
    size: 192
    window: 0.85 # random crop in training, as a fraction of each side
    steps: 1000
    members: 2 # ensemble size
    lr: 0.001
    backbone_lr: 0.2
    clip: 2
    drop_path: 0.1
  tree: {images: 150, steps: 300} # images per class; steps per node

compare: # every optimizer with every schedule
  optimizers: [momentum, adam]
  schedules: [constant, cosine]
  trials: 3 # learning rates tried per experiment
  seeds: 3
  share: 0.07 # fraction of the training time under --minutes
  cell: {model: resnet18.tv_in1k, pretrained: true, size: 64, steps: 100, batch: 16, checks: 2}

compute:
  threads: 1 # per training run; results depend on this, but not on --cores
  device: auto # cuda if available
  precision: auto # bf16 where it is faster

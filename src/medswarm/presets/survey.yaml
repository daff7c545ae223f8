# First-order, second-order and derivative-free methods on one convex problem (RetinaMNIST).
# docs/reference/params.md describes every key. `medswarm list` shows the choices.
format: 1
seed: 0 # all randomness follows from it
tasks: [classify]

data:
  source: retinamnist
  path: data # or the path of a dataset that is too large to copy
split: {val: 0.15, test: 0.2} # fractions, unless the data provides these splits

preprocess:
  size: 64 # long side of the preprocessed images, in pixels
  steps: []

augment:
  classify:
    rotation: 15
    scale: [0.9, 1.1]
    balance: 0.7 # class sampling: 0 is proportional, 1 is uniform

classify: # the best model on validation is selected
  cnn: {model: resnet18.tv_in1k, pretrained: true, size: 64, steps: 600, lr: 0.002, backbone_lr: 0.1, checks: 4}
  tree: {images: 150, steps: 300} # images per class; steps per node

convex: # a linear head over frozen features, whose optimum is known
  solvers: [gd, nesterov, frank_wolfe, admm, sgd, sag, svrg, stochastic_lbfgs,
    cg, lbfgs, newton_cg, natural_gradient, coordinate, powell]
  budget: 200 # per solver, in full gradients
  ridge: 0.001 # L2 penalty; a smaller one makes the problem harder
  features: {model: resnet18.tv_in1k, pretrained: true, size: 64, components: 32}
  booth: true # also plot the optimizers' trajectories on the Booth function

compare: # the paper's first-order optimizers, on a CNN
  optimizers: [sgd, momentum, nesterov, adagrad, adadelta, rmsprop, adam, nadam]
  schedules: [constant]
  cell: {model: resnet18.tv_in1k, pretrained: true, size: 32, steps: 200, batch: 32}
  trials: 4 # learning rates tried per optimizer
  seeds: 5
  share: 0.75 # fraction of the training time under --minutes

compute:
  threads: 1 # per training run; results depend on this, but not on --cores
  device: auto # cuda if available
  precision: auto # bf16 where it is faster

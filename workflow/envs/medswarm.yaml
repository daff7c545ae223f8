# The interpreter and the installer. medswarm.post-deploy.sh installs the locked libraries.
# lock: 729eeaf34d3ec97983bd0d31a70e724ac72e65a9
channels:
  - conda-forge
dependencies:
  - python=3.14
  - uv

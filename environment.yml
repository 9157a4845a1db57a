# From the root of a checkout: micromamba create -f environment.yml
name: controller-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.11,<3.14
  - anywidget>=0.9.18,<1
  - cachetools>=5.3
  - filelock>=3.12
  - ipywidgets>=8.1,<9
  - jinja2>=3.1
  - jsonschema-with-format-nongpl>=4.21,<5
  - jupyterlab>=4.2,<5
  - lark>=1.2.2,<2
  - llguidance>=1.7,<2
  - matplotlib-base>=3.9,<4
  - numba>=0.61
  - numpy>=2.0,<3
  - openpyxl>=3.1,<4
  - pandas>=2.2,<4
  - pillow>=10.1
  - psutil>=5.9
  - pyarrow>=17
  - pydantic>=2.10,<3
  - pytorch-cpu>=2.6,<3
  - referencing>=0.30
  - regex>=2024.11
  - sacrebleu>=2.4,<3
  - scipy>=1.13,<2
  - tqdm>=4.66,<5
  - python-xxhash>=3.4
  - pip
  - pip:
      # Also transformers and its own libraries, since images need 5.18 and conda-forge has 5.17,
      # and chardet, since conda-forge's is older than 7.8.
      - --editable .[wasm]

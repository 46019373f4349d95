seed: 0
out: run
device: null
method: arpo
model:
  name: backbone
  revision: null
  tuning: lora
  options: {}
  prefix_length: 20
  invariant_share: 0.5
  dtype: float32
  pooling: auto
  input_prefix: null
  respell: true
  glossary:
  - zorblet
head:
  closed_form: true
  penalty: null
  split: true
  independence: null
  invariant_width: null
  search: true
  self_training: true
  prior: true
  shares:
    Bad: 0.3
  calibrate: true
  threshold: f1
  threshold_labels: []
data:
  source:
  - gadgets.tsv
  - films.tsv
  target: []
  hold_out: []
  unlabelled: []
  pseudo_domains: 0
  shots: 0
  text: []
  label: null
  domain: null
  header: null
  delimiter: null
  quoting: null
  encoding: null
  section: null
  no_label: null
  multi_label: null
  template: '{text}'
  label_map: {}
  target_template: null
  max_length: 128
  validation: 0.15
  separate_copies: true
task:
  name: null
  label_words: {}
  options: {}
  run_code: false
tasks: {}
transfer:
  run: null
  keep: invariant
  freeze: true
rival:
  steps: null
  runs: []
  token_share: 0.3
  piece_share: 0.3
  pieces: 16
  rows: 32
  head_weight: 0.1
  representation_weight: 0.05
  distillation: 1.0
  threshold: null
train:
  steps: 8
  batch_size: 8
  accumulate: 1
  lr: 0.0015
  head_lr_factor: 2.0
  weight_decay: 0.01
  warmup: 0.1
  balanced: true
  balance: sum
  keep_best: true
  mixed_precision: none
  checkpointing: false
  save_every: 30.0
  trackers: []
loss:
  invariant: 0.0
  specific: 0.0
  orthogonality: 0.0
  contrastive: 0.0
  conditional: 0.0
  spectral: 0.0
  alignment: 0.0
  uniformity: 0.0
  pair: 0.0
  beta_invariant: 0.1
  beta_specific: 0.5
  minimize_with: hsic
  maximize_with: hsic
  condition_with: hsic
  temperature: 0.2
  adapt_temperature: false
  temperature_variance: null
  mixing: 0.0
  quantiles: null
  ramp: 0.5
gate:
  name: warmup
  options:
    warmup: 2
strategy:
  operators:
    fgsm:
      strength: 0.1
      norm: l2
  alpha: 1.0
  reach: 1.0
search:
  trials: 2
  initial: 5
  acquisition: qlognehvi
  operators:
  - pgd
  prefer: {}
  limits: {}
  fidelity: 1.0
  finalists: 3
  fork: true
  losses: false
  holdout: 0.1
  warm_start: null
  workers: 0
evaluation:
  rows: 0
  sample: 0
  attacks: []
  radii:
  - 0.02
  - 0.05
  - 0.1
  suite: text-v2
  suite_rows: 2
  attack_sources: true
  probes: false
  independence_test: null
  baseline: true

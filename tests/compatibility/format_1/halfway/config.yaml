seed: 0
out: halfway
method: arpo
model:
  name: backbone
  revision: null
  tuning: split_prefix
  options: {}
  prefix_length: 20
  invariant_share: 0.5
  dtype: float32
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
  encoding: null
  section: null
  no_label: null
  template: '{text}'
  max_length: 128
  validation: 0.15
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
train:
  steps: 60
  batch_size: 4
  accumulate: 1
  lr: 0.01
  head_lr_factor: 1.0
  weight_decay: 0.01
  warmup: 0.1
  balanced: true
  mixed_precision: none
  checkpointing: false
  save_every: 0.0
  trackers: []
loss:
  invariant: 0.0
  specific: 0.0
  orthogonality: 0.0
  contrastive: 0.0
  conditional: 0.0
  pair: 0.0
  beta_invariant: 0.1
  beta_specific: 0.5
  minimize_with: hsic
  maximize_with: hsic
  condition_with: hsic
  temperature: 0.2
  adapt_temperature: false
  quantiles: null
  ramp: 0.5
gate:
  name: dynamic
  options:
    threshold: 0.1
strategy:
  operators:
    fgsm:
      strength: 0.1
      norm: l2
  alpha: 1.0
  reach: 1.0
search:
  trials: 0
  initial: 5
  acquisition: qlognehvi
  operators:
  - domain_swap
  - phrase_swap
  - char_swap
  - fgsm
  - pgd
  prefer: {}
  limits: {}
  fidelity: 0.15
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
  suite_rows: null
  attack_sources: true
  probes: true

architecture: Net
metric: COCO
num_classes: 1
use_gpu: false
save_dir: output
snapshot_epoch: 1
log_iter: 100
epoch: 3
TrainDataset: {name: COCODataSet, image_dir: images, anno_path: boxes.json, data_fields: [image, gt_bbox, gt_class]}
TrainReader:
  sample_transforms:
    - Decode: {}
    - Mixup: {alpha: 1.5, beta: 1.5}
    - RandomDistort: {}
    - RandomExpand: {}
    - RandomCrop: {}
    - RandomFlip: {}
  batch_transforms:
    - BatchRandomResize: {target_size: [16, 24, 32], random_size: true, random_interp: true, keep_ratio: false}
    - NormalizeBox: {}
    - PadBox: {num_max_boxes: 4}
    - NormalizeImage: {is_scale: true}
    - Permute: {}
  batch_size: 2
  mixup_epoch: 3
TestReader: {sample_transforms: []}
LearningRate:
  base_lr: 0.01
  schedulers: [!PiecewiseDecay {milestones: [2], use_warmup: false}]
OptimizerBuilder:
  optimizer: {type: Momentum, momentum: 0.9}

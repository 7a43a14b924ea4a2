name: vlcs
root: ${data_dir}/VLCS
domains: [Caltech101, LabelMe, SUN09, VOC2007]
aliases: {CALTECH: Caltech101, SUN: SUN09, PASCAL: VOC2007}
classes: 5
flip: true

name: office_home
root: ${data_dir}/office_home
domains: [Art, Clipart, Product, Real World]
classes: 65
flip: true

name: office_home
benchmark: office_home
root: ${data_dir}/office_home
flip: true

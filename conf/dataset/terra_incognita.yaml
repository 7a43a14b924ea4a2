name: terra_incognita
benchmark: terra_incognita
root: ${data_dir}/terra_incognita
flip: true

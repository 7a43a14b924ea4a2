name: pacs
benchmark: pacs
root: ${data_dir}/PACS
flip: true

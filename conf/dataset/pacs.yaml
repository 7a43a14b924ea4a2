name: pacs
root: ${data_dir}/PACS
domains: [art_painting, cartoon, photo, sketch]
classes: 7
flip: true

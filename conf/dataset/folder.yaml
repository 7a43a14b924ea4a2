# Your own images: a <domain>/<class>/<image> tree, a manifest, list files or parquet.
name: folder
root: null
flip: true

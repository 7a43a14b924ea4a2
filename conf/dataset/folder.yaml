# Your own <domain>/<class>/<image> tree. The domains are its folders, in sorted order.
name: folder
root: null
flip: true

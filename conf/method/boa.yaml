# The warm-up, then the billiard. K, delta_loss, h and bounces are top-level keys.
name: boa
middles: false

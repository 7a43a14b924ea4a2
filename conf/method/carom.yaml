# BOA's warm-up and billiard, with the same keys. The middle of each chord is a candidate too.
name: carom
middles: true

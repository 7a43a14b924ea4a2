name: sma
_target_: carom.methods.sma.SMA
# DomainBed's step 100 of 5,001.
start: 0.02

# Adam. weight_decay is added to the gradient, as in DomainBed.
name: adam

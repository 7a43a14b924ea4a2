name: terra_incognita
root: ${data_dir}/terra_incognita
domains: [location_100, location_38, location_43, location_46]
aliases: {L100: location_100, L38: location_38, L43: location_43, L46: location_46}
classes: 10
flip: true

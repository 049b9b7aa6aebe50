"""Description lengths, in nats: closed forms for the families, and numerical ones for the rest."""

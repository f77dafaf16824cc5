"""Looking at a finished scene: finding its subject, framing it, drawing it and comparing it."""

# Copy this to /etc/mailfab/site.yaml, and then: systemctl enable --now mailfab
# A change of cameras takes effect when the file is saved. Any other needs: systemctl restart mailfab
# The keys are the long options of `mailfab --help`.

listen: 127.0.0.1:8420
state: /var/lib/mailfab/state
# decisions: /var/log/mailfab/tiles.jsonl

# Put lines such as GATE_PASSWORD=... in /etc/mailfab/secrets.
cameras:
  # gate:
  #   url: rtsp://192.0.2.7/main
  #   user: viewer
  #   password: ${GATE_PASSWORD}
  #   mask: gate.png
  # yard: {url: "http://192.0.2.8:8081/stream", cap: 4, rate: 10}

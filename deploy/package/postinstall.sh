#!/bin/sh
# dpkg passes "configure" and any earlier version; rpm passes the number of versions installed.
set -e
case $1 in configure | [0-9]*) ;; *) exit 0 ;; esac

getent passwd dunlin-function >/dev/null ||
  useradd --system --user-group --no-create-home --home-dir /nonexistent --shell /usr/sbin/nologin --comment 'Dunlin functions' dunlin-function

key=/etc/dunlin/cluster.key
if [ ! -e $key ] && [ ! -L $key ]; then
  /usr/bin/dunlin keygen $key
  echo "Made a cluster key in $key. To join a cluster, put that cluster's key there instead."
  echo "Then edit /etc/dunlin/node.yaml, and run: systemctl enable --now dunlin"
fi

# A node that is running drains and comes back as the new version. No other is started.
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
  systemctl try-restart dunlin.service || true
fi

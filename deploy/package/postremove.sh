#!/bin/sh
# Only dpkg's purge deletes the key and the data. The user stays, as files may still be theirs.
set -e
# They are in use if the package's other build has taken its place.
if [ "$1" = purge ] && [ ! -e /usr/bin/dunlin ]; then
  rm -rf /var/lib/dunlin /var/log/dunlin /etc/dunlin/cluster.key
  rmdir /etc/dunlin 2>/dev/null || true
fi
if [ -d /run/systemd/system ]; then systemctl daemon-reload || true; fi

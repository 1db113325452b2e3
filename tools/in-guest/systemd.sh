# shellcheck shell=bash
# Becomes systemd, as the first process of new mount and process namespaces in the guest: a machine with no package
# installed, no unit enabled, and none of the directories that are given as arguments.
set -e
[[ $$ == 1 && -e /settings ]] || exit # Anywhere else, what follows would do harm.
for directory; do mount -t tmpfs gone "$directory"; done
cd /
mkdir -p /srv /tmp/run
mount -t tmpfs fresh /tmp/run
mkdir /tmp/run/udev /tmp/run/lock
mount --bind /run/udev /tmp/run/udev
mount --no-mtab --move /tmp/run /run
for directory in /srv /var/lib /var/log /etc/systemd/system /usr/lib/systemd/{system-generators,system/sysinit.target.wants}; do
    mount -t tmpfs -o mode=755 fresh "$directory"
done
mkdir -p /var/lib/dpkg/{info,updates} /etc/systemd/system/service.d
printf '[Service]\nStandardOutput=append:/job/services.log\n' >/etc/systemd/system/service.d/log.conf # There is no journal.
touch /var/lib/dpkg/status
rm -f /etc/shadow /etc/gshadow /etc/.pwd.lock # Unless root started the guest, it cannot read them.
exec env -i container=guest /lib/systemd/systemd --unit=sysinit.target

#!/bin/bash
# Frees space on one filesystem of a node. SSM runs it as root.
#
# template.yaml holds a copy, because an SSM document cannot name a file; `make template`
# refreshes it. Every input is an environment variable, never shell text:
#   MOUNT           the filesystem that is full; nothing outside it is touched
#   ROOTS           space-separated folders whose old subfolders may go
#   KEEP_IMAGES     space-separated patterns of images to keep
#   MIN_AGE_MIN     a folder with anything newer than this many minutes stays
#   IN_USE          space-separated host paths that pods on the node mount
set -uo pipefail
set -f
: "${MOUNT:?}" "${MIN_AGE_MIN:?}"
IMAGE_STORE=${IMAGE_STORE:-/var/lib/containerd}
JOURNAL_DIR=${JOURNAL_DIR:-/var/log/journal}
MOUNTINFO=${MOUNTINFO:-/proc/[0-9]*/mountinfo}

used_bytes() { df --output=used -B1 -- "$MOUNT" | tail -n 1 | tr -d ' '; }
device() { stat -c %d -- "$1" 2>/dev/null; }
on_mount() { [ -e "$1" ] && [ "$(device "$1/")" = "$(device "$MOUNT/")" ]; }
within() { [[ "$1/" == "${2%/}/"* ]]; }

clean_images() {
  on_mount "$IMAGE_STORE" || return 0
  local used id names name pattern
  if ! used=$(crictl ps -a -o json); then
    echo "skipped=images: crictl cannot list containers"
    return 0
  fi
  # One line per image: its id, then its tags and digests.
  crictl images -v | awk '
    /^ID: /                     { if (line) print line; line = $2 }
    /^(RepoTags|RepoDigests): / { line = line " " $2 }
    /^Pinned: true/             { line = line " pinned" }
    END                         { if (line) print line }' |
  while read -r id names; do
    for name in $id $names; do
      [[ $name == pinned || $used == *"$name\""* ]] && continue 2
      for pattern in 'pause[:@]*' '*/pause[:@-]*' ${KEEP_IMAGES:-}; do
        # shellcheck disable=SC2053
        [[ $name == $pattern || ${name%[:@]*} == $pattern ]] && continue 3
      done
    done
    crictl rmi "$id" >/dev/null </dev/null && echo "removed=image ${names%% *}"
  done
}

clean_journals() {
  if on_mount "$JOURNAL_DIR"; then
    journalctl --vacuum-time="${MIN_AGE_MIN}min" >/dev/null 2>&1
  fi
}

# Prints each mount point, and the host path behind each bind mount from this filesystem.
# Every process is read, so a container's mounts count although the host does not see them.
mounted_paths() {
  local top number
  top=$(stat -c %m -- "$MOUNT/")
  number=$(findmnt -n -o MAJ:MIN -T "$MOUNT" | tail -n 1 | tr -d ' ')
  set +f
  # shellcheck disable=SC2086
  cat $MOUNTINFO 2>/dev/null | awk -v top="${top%/}" -v number="$number" '
    { print $5 } $3 == number { print top $4 }' | sort -u | sed 's/\\040/ /g'
  set -f
  for path in ${IN_USE:-}; do realpath -m -- "$path"; done
}

clean_folders() {
  local root folder path mounted
  mounted=$(mounted_paths)
  for root in ${ROOTS:-}; do
    root=${root%/}
    if [ "$(realpath -e -- "$root" 2>/dev/null)" != "$root" ] || ! on_mount "$root"; then
      echo "skipped=$root: missing, behind a symlink or on another filesystem"
      continue
    fi
    while IFS= read -r -d '' folder; do
      # A name that mountinfo would escape cannot be compared with it.
      [[ $folder == *[$'\n\t\\']* ]] && continue
      on_mount "$folder" || continue
      while IFS= read -r path; do
        within "$path" "$folder" && continue 2
      done <<<"$mounted"
      path=$(find "$folder" -xdev -mmin "-$MIN_AGE_MIN" -print -quit) || continue
      [ -z "$path" ] && rm -rf --one-file-system -- "$folder" && echo "removed=$folder"
    done < <(find "$root" -xdev -mindepth 1 -maxdepth 1 -type d -print0)
  done
}

[ -d "$MOUNT" ] || { echo "$MOUNT is not a folder on this node" >&2; exit 1; }
before=$(used_bytes)
# SSM cuts long output, so the list of what went is capped and the totals always arrive.
{ clean_images; clean_journals; clean_folders; } | awk 'NR <= 50'
after=$(used_bytes)
echo "freed_bytes=$((before > after ? before - after : 0))"
timeout 120 du -x -B1 --max-depth=3 -- "$MOUNT" 2>/dev/null |
  sort -rn | awk 'NR > 1 && NR <= 6 { sub(/\t/, " "); print "largest=" $0 }'
exit 0

#!/bin/bash
# Frees space on a node's full filesystem. SSM runs it as root.
#
# template.yaml holds a copy, because an SSM document cannot name a file; `make template`
# refreshes it. Every input is an environment variable, never shell text:
#   MOUNT           the filesystem that is full; nothing outside it is touched
#   FULL_AT         where that is unknown, a percentage: each of the node's own filesystems that
#                   is so full takes the place of MOUNT. A pod's volume is never cleaned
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

# Prints "PERCENT MOUNT" for each disk, the fullest first. A disk is mounted many times. It goes
# by its shortest mount outside the kubelet's folders for volumes, or else by one that names a pod.
filesystems() {
  timeout 30 df -a -l --output=pcent,fstype,source,target 2>/dev/null | awk '
    $1 ~ /%$/ && $2 !~ /^(squashfs|erofs|iso9660)$/ && $3 ~ /^\// && NF == 4 {
      rank = length($4) + ($4 ~ /\/kubelet\/pods\//) * 10000 + ($4 ~ /\/kubelet\/plugins\//) * 20000
      if (!($3 in best) || rank < best[$3]) { best[$3] = rank; line[$3] = ($1 + 0) " " $4 }
    }
    END { for (disk in line) print line[disk] }' | sort -rn
}

mounts_to_clean() {
  local full
  full=$([ -z "${FULL_AT:-}" ] || filesystems | awk -v least="$FULL_AT" '$1 >= least { print $2 }')
  if [ -z "$full" ]; then echo "$MOUNT"; else grep -Ev '/kubelet/(pods|plugins)/' <<<"$full"; fi
}

# Amazon Linux 2023 has no crictl. Both ways print one line for each image: the names to remove
# it by, with commas between them; then its other names, and "pinned" if it is.
if command -v crictl >/dev/null; then
  images_in_use() { crictl ps -a -o json; }
  remove_image() { crictl rmi "$@"; }
  list_images() {
    crictl images -v | awk '
      /^ID: /                     { if (line) print line; line = $2 }
      /^(RepoTags|RepoDigests): / { line = line " " $2 }
      /^Pinned: true/             { line = line " pinned" }
      END                         { if (line) print line }'
  }
else
  images_in_use() { ctr -n k8s.io containers list | awk 'NR > 1 { print "\"" $2 "\"" }'; }
  remove_image() { ctr -n k8s.io images remove --sync "$@"; }
  # containerd has one entry for an image's tag, one for its digest and one for its id. Its
  # layers stay until the last of them has gone.
  list_images() {
    ctr -n k8s.io images list | awk '
      NR == 1 { next }
      { names[$3] = names[$3] ($3 in seen ? "," : "") $1; seen[$3] }
      $NF ~ /io\.cri-containerd\.pinned=pinned/ { pinned[$3] = " pinned" }
      END { for (digest in names) print names[digest] pinned[digest] }'
  }
fi

clean_images() {
  on_mount "$IMAGE_STORE" || return 0
  local used ids names name pattern
  if ! used=$(images_in_use 2>/dev/null); then
    echo "skipped=images: neither crictl nor ctr can list the containers"
    return 0
  fi
  list_images | while read -r ids names; do
    for name in $names ${ids//,/ }; do
      [[ $name == pinned || $used == *"$name\""* ]] && continue 2
      for pattern in 'pause[:@]*' '*/pause' '*/pause[:@-]*' ${KEEP_IMAGES:-}; do
        # shellcheck disable=SC2053
        [[ $name == $pattern || ${name%[:@]*} == $pattern ]] && continue 3
      done
    done
    name=${names:-${ids//,/ }}
    # shellcheck disable=SC2086
    remove_image ${ids//,/ } >/dev/null </dev/null && echo "removed=image ${name%% *}"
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
for MOUNT in $(mounts_to_clean); do
  echo "cleaned=$MOUNT"
  before=$(used_bytes)
  # SSM cuts long output, so the list of what went is capped and the totals always arrive.
  { clean_images; clean_journals; clean_folders; } | awk 'NR <= 50'
  after=$(used_bytes)
  echo "freed_bytes=$((before > after ? before - after : 0))"
  timeout 120 du -x -B1 --max-depth=3 -- "$MOUNT" 2>/dev/null |
    sort -rn | awk 'NR > 1 && NR <= 6 { sub(/\t/, " "); print "largest=" $0 }'
done
filesystems | awk 'NR <= 10 { print "filesystem=" $0 }'
exit 0

#!/bin/sh
# Adds the bundle in this folder to this user's menu, file associations and ~/.local/bin. It needs no root.
# Run it again after moving the folder. `./install.sh --remove` takes all that away.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
data=${XDG_DATA_HOME:-$HOME/.local/share}
entry=$data/applications/qpi-studio.desktop
types=$data/mime/packages/qpi-studio.xml
icon=$data/icons/hicolor/scalable/apps/qpi-studio.svg
link=$HOME/.local/bin/qpi-studio

case ${1:-} in
--remove)
    rm -f "$entry" "$types" "$icon"
    if [ "$(readlink "$link")" = "$here/qpi-studio" ]; then rm "$link"; fi
    echo "Removed QPI Studio from the menu. To remove the program too, delete $here."
    ;;
"")
    case $here in *[\"\`\$\\%]*)
        echo "A menu entry cannot hold the path $here. Move the folder to one without \" \` \$ \\ or %." >&2
        exit 1
        ;;
    esac
    for file in "$entry" "$types" "$icon" "$link"; do mkdir -p "$(dirname "$file")"; done
    { grep -v '^Exec=' "$here/qpi-studio.desktop"; printf 'Exec="%s/qpi-studio" open %%F\n' "$here"; } >"$entry"
    cp "$here/qpi-studio.xml" "$types"
    cp "$here/qpi-studio.svg" "$icon"
    if [ -e "$link" ] && [ ! -L "$link" ]; then
        echo "$link is another installation's, and stays."
    else
        ln -sf "$here/qpi-studio" "$link"
    fi
    echo "QPI Studio is in the menu, and opens .qpis, .3ds, .sxm and .sm4 files."
    ;;
*)
    echo "Usage: $0 [--remove]" >&2
    exit 2
    ;;
esac
if [ -d "$data/mime/packages" ] && command -v update-mime-database >/dev/null; then update-mime-database "$data/mime"; fi
if [ -d "$data/applications" ] && command -v update-desktop-database >/dev/null; then
    update-desktop-database "$data/applications"
fi

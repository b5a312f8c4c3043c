# Starts JupyterLab, or else the arguments, on the job's port. It reads JUPYTER_TOKEN, which the gateway sends.
export JUPYTER_PORT="$GPUYARD_PORT" JUPYTER_PORT_RETRIES=0
[ -x /bin/bash ] && export SHELL="${SHELL:-/bin/bash}"
mkdir -p "$HOME/.jupyter"
cat >"$HOME/.jupyter/jupyter_server_config.json" <<'END'
{
  "ServerApp": {"ip": "127.0.0.1", "allow_remote_access": true, "allow_root": true, "open_browser": false},
  "LabApp": {"news_url": null, "check_for_updates_class": "jupyterlab.NeverCheckForUpdate"}
}
END
# What is typed reaches the disk within seconds, so that a stop loses none of it.
settings="$HOME/.jupyter/lab/user-settings/@jupyterlab"
mkdir -p "$settings/docmanager-extension" "$settings/apputils-extension"
echo '{"autosaveInterval": 10}' >"$settings/docmanager-extension/plugin.jupyterlab-settings"
echo '{"fetchNews": "false"}' >"$settings/apputils-extension/notification.jupyterlab-settings"

[ $# -gt 0 ] && exec "$@"
command -v jupyter-lab >/dev/null && exec jupyter-lab
python=$(command -v python || command -v python3) || {
  echo "This image has no Python, which JupyterLab needs. Choose another image." >&2
  exit 127
}
install() {
  set -- -m pip install --quiet --disable-pip-version-check --no-warn-script-location 'jupyterlab>=4,<5'
  if "$python" -c 'import pip, site, sys; sys.exit(not site.ENABLE_USER_SITE)' 2>/dev/null; then
    PIP_BREAK_SYSTEM_PACKAGES=1 "$python" "$@" --user
    return
  fi
  # An environment that is made from another has none of its packages, and the notebook's cells need them.
  own="$HOME/.jupyterlab"
  "$python" -m venv --system-site-packages "$own" || return
  link="$(echo "$own"/lib/python*/site-packages)/image.pth"
  "$python" -c 'import site; print(f"import site; list(map(site.addsitedir, {site.getsitepackages()}))")' >"$link"
  python="$own/bin/python"
  "$python" "$@"
}
if ! "$python" -c 'import jupyterlab' 2>/dev/null; then
  echo "Installing JupyterLab. An image that has it starts sooner."
  install || {
    echo "JupyterLab could not be installed. Choose an image that has it, or set PIP_INDEX_URL under env." >&2
    exit 127
  }
fi
exec "$python" -m jupyterlab

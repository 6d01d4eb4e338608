# Sourced by .ci/run: Debian's Chromium and its driver, for the tests of the report's page.
if ! command -v chromium > /dev/null || ! command -v chromedriver > /dev/null; then
    as_root=(env DEBIAN_FRONTEND=noninteractive)
    [ "$(id -u)" = 0 ] || as_root=(sudo "${as_root[@]}")
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" apt-get install -qq --yes --no-install-recommends chromium chromium-driver > /dev/null
fi

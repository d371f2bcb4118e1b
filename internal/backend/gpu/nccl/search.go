package nccl

import (
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// searchDirs lists where NCCL may be, best first. "" is the loader's path.
func searchDirs(getenv func(string) string, wheelFirst bool) []string {
	var dirs []string
	add := func(prefix string, rest ...string) {
		dir := filepath.Join(prefix, filepath.Join(rest...))
		if prefix != "" && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	addWheels := func() {
		for _, site := range sitePackages(getenv) {
			add(site, "nvidia", "nccl", "lib")
		}
	}
	if wheelFirst {
		addWheels()
	}
	add(getenv("NCCL_HOME"), "lib")
	dirs = append(dirs, "")
	add(getenv("CUDA_HOME"), "lib64")
	add(getenv("CUDA_PATH"), "lib64")
	add("/usr/local/cuda", "lib64")
	add(getenv("CONDA_PREFIX"), "lib")
	addWheels()
	// These are on the loader's path too, unless its cache is stale.
	add("/usr/lib", map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH]+"-linux-gnu")
	add("/usr/lib64")
	return dirs
}

// sitePackages lists where the active Python imports from, without running it.
func sitePackages(getenv func(string) string) []string {
	sites := filepath.SplitList(getenv("PYTHONPATH"))
	prefixes := append([]string{getenv("VIRTUAL_ENV")}, pythonPrefixes(getenv)...)
	prefixes = append(prefixes, getenv("CONDA_PREFIX"))
	if home := getenv("HOME"); home != "" {
		prefixes = append(prefixes, filepath.Join(home, ".local"))
	}
	for _, prefix := range prefixes {
		if prefix == "" {
			continue
		}
		for _, pattern := range []string{"lib*/python3*/*-packages", "local/lib*/python3*/*-packages"} {
			found, _ := filepath.Glob(filepath.Join(prefix, pattern))
			sites = append(sites, found...)
		}
	}
	return sites
}

// pythonPrefixes returns where the first Python on PATH is installed: beside
// the command, as in a virtual environment, or beside the target of its symbolic link.
func pythonPrefixes(getenv func(string) string) []string {
	for _, dir := range filepath.SplitList(getenv("PATH")) {
		for _, name := range []string{"python3", "python"} {
			target, err := filepath.EvalSymlinks(filepath.Join(dir, name))
			if err != nil || !filepath.IsAbs(dir) {
				continue
			}
			prefix := filepath.Dir(filepath.Clean(dir))
			if filepath.Base(dir) == "shims" {
				return []string{pyenvPrefix(prefix, getenv("PYENV_VERSION"))}
			}
			return []string{prefix, filepath.Dir(filepath.Dir(target))}
		}
	}
	return nil
}

// pyenvPrefix returns the Python that pyenv's shims run: that of the shell's
// version if there is one, and else the global one.
func pyenvPrefix(root, version string) string {
	if version == "" {
		text, _ := readLines(os.DirFS(root), "version")
		version, _, _ = strings.Cut(text, "\n")
	}
	version, _, _ = strings.Cut(version, ":")
	return filepath.Join(root, "versions", version)
}

package main

import (
	"io"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/deb"
	"github.com/goreleaser/nfpm/v2/files"
	"github.com/goreleaser/nfpm/v2/rpm"
)

const description = `Start, verify and measure jobs of many ranks
allsum checks a cluster's collective communication, benchmarks it, and starts
jobs on it. On a host with GPUs it loads the driver and NCCL at run time.`

// writePackage writes a deb or an rpm, which installs under /usr and runs no script.
func (s source) writePackage(w io.Writer, format string, t target, contents []file) error {
	info := &nfpm.Info{
		Name: "allsum", Version: s.version, Arch: t.arch, Description: description, Section: "admin",
		Maintainer: "The allsum authors", License: "MIT", MTime: s.time, DisableGlobbing: true,
	}
	for _, f := range contents {
		if format == "deb" && f.name == zshCompletion {
			f.name = "share/zsh/vendor-completions/_allsum"
		}
		info.Contents = append(info.Contents, &files.Content{
			Source: f.from, Destination: "/usr/" + f.name, FileInfo: &files.ContentFileInfo{Mode: f.mode, MTime: s.time},
		})
	}
	if format == "deb" {
		info.Depends = []string{"libc6"}
		return deb.Default.Package(nfpm.WithDefaults(info), w)
	}
	info.Depends, info.RPM.BuildHost = []string{"glibc"}, "reproducible"
	return rpm.DefaultRPM.Package(nfpm.WithDefaults(info), w)
}

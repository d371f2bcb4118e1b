package main

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"os"

	"github.com/goreleaser/nfpm/v2"
	"github.com/goreleaser/nfpm/v2/deb"
	"github.com/goreleaser/nfpm/v2/files"
	"github.com/goreleaser/nfpm/v2/rpm"

	"github.com/allsum-go/allsum/tools/internal/build"
)

// writeArchive writes a tar.gz whose one directory is laid out as /usr/local is.
func (s source) writeArchive(w io.Writer, dir string, files []file) error {
	zipped := gzip.NewWriter(w)
	archive := tar.NewWriter(zipped)
	for _, f := range files {
		data, err := os.ReadFile(f.from)
		if err != nil {
			return err
		}
		header := &tar.Header{Name: dir + "/" + f.name, Size: int64(len(data)), Mode: int64(f.mode), ModTime: s.Time}
		if err := archive.WriteHeader(header); err != nil {
			return err
		}
		if _, err := archive.Write(data); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

const description = `Start, verify and measure jobs of many ranks
allsum checks a cluster's collective communication, benchmarks it, and starts
jobs on it. On a host with GPUs it loads the driver and NCCL at run time.`

// writePackage writes a deb or an rpm, which installs under /usr and runs no script.
func (s source) writePackage(w io.Writer, format string, t build.Target, contents []file) error {
	info := &nfpm.Info{
		Name: "allsum", Version: s.Version, Arch: t.Arch, Description: description, Section: "admin",
		Maintainer: "The allsum authors", License: "MIT", MTime: s.Time, DisableGlobbing: true,
	}
	for _, f := range contents {
		if format == "deb" && f.name == zshCompletion {
			f.name = "share/zsh/vendor-completions/_allsum"
		}
		info.Contents = append(info.Contents, &files.Content{
			Source: f.from, Destination: "/usr/" + f.name, FileInfo: &files.ContentFileInfo{Mode: f.mode, MTime: s.Time},
		})
	}
	if format == "deb" {
		info.Depends = []string{"libc6"}
		return deb.Default.Package(nfpm.WithDefaults(info), w)
	}
	info.Depends = []string{"glibc"}
	info.RPM.BuildHost = "reproducible"
	return rpm.DefaultRPM.Package(nfpm.WithDefaults(info), w)
}

package main

import (
	"archive/tar"
	"compress/gzip"
	"errors"
	"io"
	"os"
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
		if err := archive.WriteHeader(&tar.Header{Name: dir + "/" + f.name, Size: int64(len(data)), Mode: int64(f.mode), ModTime: s.time}); err != nil {
			return err
		}
		if _, err := archive.Write(data); err != nil {
			return err
		}
	}
	return errors.Join(archive.Close(), zipped.Close())
}

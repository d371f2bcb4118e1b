// Wheel builds the Python wheel for this machine into a directory, and prints the file's
// name. pip runs it through python/build_wheel.py.
//
//	go run -C tools ./wheel "$PWD/build"
package main

import (
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"runtime"

	"github.com/allsum-go/allsum/tools/internal/build"
)

func main() {
	log.SetFlags(0)
	log.SetPrefix("wheel: ")
	if len(os.Args) != 2 {
		log.Fatal("want one argument, the directory to write to")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(out string) error {
	if runtime.GOOS != "linux" {
		return errors.New("allsum has a wheel only for Linux")
	}
	targets, err := build.Choose("linux-" + runtime.GOARCH)
	if err != nil {
		return err
	}
	source, err := build.Describe("..", "")
	if err != nil {
		return err
	}
	scratch, err := os.MkdirTemp("", "allsum-wheel-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(scratch)
	command, err := source.Command(targets[0], scratch)
	if err != nil {
		return err
	}
	wheel, err := source.Wheel(targets[0], command, scratch)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(out, 0o755); err != nil {
		return err
	}
	f, err := os.Create(filepath.Join(out, wheel.Name()))
	if err != nil {
		return err
	}
	if err := errors.Join(wheel.Write(f), f.Close()); err != nil {
		return err
	}
	fmt.Println(wheel.Name())
	return nil
}

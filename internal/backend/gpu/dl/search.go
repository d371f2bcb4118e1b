package dl

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// Search loads the first library that has one of the names and that accept returns nil for.
// It tries each directory in turn, where "" stands for the loader's path. Its error
// says where it looked, and what was wrong with each file that it found.
func Search(names, dirs []string, accept func(Lib) error) error {
	var places, refused []string
	for _, dir := range dirs {
		places = append(places, cmp.Or(dir, "the loader's path"))
		for _, name := range names {
			path := filepath.Join(dir, name)
			if _, err := os.Stat(path); dir != "" && err != nil {
				continue
			}
			err := Load(path, accept)
			if err == nil {
				return nil
			}
			// dlerror gives only text, and no code.
			absent := dir == "" && strings.HasPrefix(err.Error(), "cannot open shared object file: No such")
			if !absent {
				refused = append(refused, fmt.Sprintf("%s: %v", path, err))
			}
		}
	}
	looked := "looked in " + strings.Join(places, ", ")
	if len(refused) > 0 {
		return fmt.Errorf("%s (%s)", strings.Join(refused, "; "), looked)
	}
	return fmt.Errorf("%s was not found (%s)", names[len(names)-1], looked)
}

// Load loads one library, and unloads it again if accept returns an error.
// Its error does not repeat the path.
func Load(path string, accept func(Lib) error) error {
	lib, err := Open(path)
	if err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), path+": "))
	}
	if err := accept(lib); err != nil {
		lib.Close()
		return err
	}
	return nil
}

package pmix

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/allsum-go/allsum/cmd/allsum/internal/procinfo"
	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
)

// A library has the functions of PMIx's client.
type library struct{ init, put, commit, get, finalize, errorString dl.Func }

// Open MPI 4 may have PMIx built into a plug-in, perhaps with a prefix before each name.
const (
	builtInFile   = "mca_pmix_pmix3x.so"
	builtInPrefix = "OPAL_MCA_PMIX3X_"
)

// load prefers the launcher's own library: that is sure to fit, and is often on no path.
func load() (library, error) {
	var l library
	if path := launchersFile(); path != "" && dl.Load(path, l.bind) == nil {
		if filepath.Base(path) == builtInFile {
			makeGlobal(path)
		}
		return l, nil
	}
	err := dl.Search([]string{"libpmix.so.2"}, []string{""}, l.bind)
	return l, err
}

// makeGlobal lets libraries that are loaded later use the names in one that is loaded
// already. The built-in PMIx has plug-ins of its own, which are not linked against it.
func makeGlobal(path string) {
	const now, global = 0x2, 0x100 // RTLD_NOW, RTLD_GLOBAL
	const everywhere = dl.Lib(0)   // RTLD_DEFAULT
	everywhere.Lookup("dlopen").Call(uintptr(dl.CString(path)), now|global)
}

func (l *library) bind(lib dl.Lib) error {
	prefix := "PMIx_"
	if lib.Lookup(builtInPrefix+"PMIx_Init") != 0 {
		prefix = builtInPrefix + prefix
	}
	return lib.Bind(map[string]*dl.Func{
		prefix + "Init": &l.init, prefix + "Put": &l.put, prefix + "Commit": &l.commit,
		prefix + "Get": &l.get, prefix + "Finalize": &l.finalize, prefix + "Error_string": &l.errorString,
	})
}

// launchersFile returns the PMIx that the nearest ancestor of this process has loaded, or "".
func launchersFile() string {
	for p, ok := procinfo.Of(os.Getppid()); ok; p, ok = procinfo.Of(p.Parent) {
		maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", p.PID)) // another user's cannot be read
		for line := range strings.Lines(string(maps)) {
			_, path, _ := strings.Cut(strings.TrimSpace(line), " /")
			if name := filepath.Base(path); strings.HasPrefix(name, "libpmix.so") || name == builtInFile {
				return "/" + path
			}
		}
	}
	return ""
}

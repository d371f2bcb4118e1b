package driver

import (
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/allsum-go/allsum/internal/backend/gpu/dl"
)

// check turns a function's result into an error.
func (a *api) check(f *function, result uintptr) error {
	if int32(result) == 0 {
		return nil
	}
	return a.describe(strings.TrimSuffix(f.name, "_v2"), int32(result))
}

func (a *api) describe(function string, code int32) error {
	var name, text uintptr
	advice := cudaAdvice[code]
	if a.vendor == AMD {
		advice = hipAdvice[code]
		name = a.getErrorName.Call(uintptr(code))
		text = a.getErrorString.Call(uintptr(code))
	} else {
		a.getErrorName.Call(uintptr(code), uintptr(unsafe.Pointer(&name)))
		a.getErrorString.Call(uintptr(code), uintptr(unsafe.Pointer(&text)))
	}
	message := fmt.Sprintf("%s: error %d", function, code)
	if name != 0 {
		message = fmt.Sprintf("%s: %s (%s)", function, dl.String(text), dl.String(name))
	}
	if advice != "" {
		message += ": " + advice
	}
	return errors.New(message)
}

// unsupported is the error for a feature that this driver has no functions for.
func (a *api) unsupported(feature string) error {
	return fmt.Errorf("%w: %s, with %s %v", errors.ErrUnsupported, feature, a.vendor.Interface(), a.version)
}

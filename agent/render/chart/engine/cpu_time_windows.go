package engine

import (
	"syscall"
	"time"
)

// getCPUTime returns the user and kernel time of this process.
func getCPUTime() time.Duration {
	var creationTime, exitTime, kernelTime, userTime syscall.Filetime
	process, _ := syscall.GetCurrentProcess() // Neither call fails for the current process.
	_ = syscall.GetProcessTimes(process, &creationTime, &exitTime, &kernelTime, &userTime)
	return convertFiletime(kernelTime) + convertFiletime(userTime)
}

// filetimeUnit is the resolution of a syscall.Filetime.
const filetimeUnit = 100 * time.Nanosecond

// convertFiletime reads interval as a duration, not as a date.
func convertFiletime(interval syscall.Filetime) time.Duration {
	return time.Duration(int64(interval.HighDateTime)<<32|int64(interval.LowDateTime)) * filetimeUnit
}

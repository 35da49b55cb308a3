variable "cluster_name" {
  description = "The EKS cluster's name, or the kops cluster's full name."
  type        = string
}

variable "release" {
  description = "The folder that `make release` has written."
  type        = string

  validation {
    condition     = fileexists("${var.release}/SHA256SUMS")
    error_message = "That folder is no release, since it has no SHA256SUMS. Run `make release`."
  }
}

variable "bucket" {
  description = "A bucket in the provider's region, to which the module copies the release."
  type        = string
}

variable "name" {
  description = "The stack's name. A new name replaces the stack, and so loses its records."
  type        = string
  default     = "nodemedic"

  validation {
    condition     = can(regex("^[A-Za-z][A-Za-z0-9-]{0,53}$", var.name))
    error_message = "A stack's name has up to 54 letters, digits and hyphens, and begins with a letter."
  }
}

variable "parameters" {
  description = "The template's other parameters, such as { DryRun = true }. See docs/deploy.md."
  type        = map(string)
  default     = {}
}

variable "rbac" {
  description = "Which of the release's files infra/NAME.yaml to apply. [] leaves RBAC to you."
  type        = set(string)
  default     = ["rbac"]
}

variable "tags" {
  description = "Tags for the stack, which passes them on to its resources."
  type        = map(string)
  default     = {}
}

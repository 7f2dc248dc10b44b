//! The kinds that rules know.

macro_rules! kinds {
    ($($kind:ident),*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Kind {
            $($kind,)*
            CustomResourceDefinition,
            /// Any kind of which only the metadata and the conditions are read.
            Other,
        }

        impl Kind {
            /// The kind that has this [`qualified_kind`].
            pub fn named(name: &str) -> Self {
                match name {
                    $(stringify!($kind) => Self::$kind,)*
                    CUSTOM_RESOURCE_DEFINITION => Self::CustomResourceDefinition,
                    _ => Self::Other,
                }
            }

            /// Its [`qualified_kind`]. Empty for [`Kind::Other`].
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => stringify!($kind),)*
                    Self::CustomResourceDefinition => CUSTOM_RESOURCE_DEFINITION,
                    Self::Other => "",
                }
            }
        }
    };
}

const CUSTOM_RESOURCE_DEFINITION: &str = "CustomResourceDefinition.apiextensions.k8s.io";

kinds!(
    ConfigMap,
    CronJob,
    DaemonSet,
    Deployment,
    EndpointSlice,
    Event,
    HorizontalPodAutoscaler,
    Ingress,
    IngressClass,
    Job,
    Namespace,
    NetworkPolicy,
    Node,
    PersistentVolume,
    PersistentVolumeClaim,
    Pod,
    PodDisruptionBudget,
    ReplicaSet,
    Role,
    RoleBinding,
    Secret,
    Service,
    StatefulSet,
    StorageClass
);

/// The kind, with its group unless that is built in. So Knative's Service is not taken for a Service.
pub fn qualified_kind(group: &str, kind: &str) -> String {
    match group {
        "" | "apps" | "batch" | "discovery.k8s.io" | "storage.k8s.io" => kind.into(),
        "autoscaling" | "policy" | "networking.k8s.io" | "rbac.authorization.k8s.io" => kind.into(),
        _ => format!("{kind}.{group}"),
    }
}

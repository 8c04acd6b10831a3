//! Who may call which bus method. A method without a row here cannot be called.

use nix::unistd::{Group, Uid, User};
use zbus::{fdo::DBusProxy, message::Header, names::BusName};

use super::Service::{self, Egress, Gateway, Orchestrator};
use crate::{
    failure::{Kind, Result},
    instance::Instance,
};

const PEOPLE_GROUP: &str = "sim-one";

#[derive(Clone, Copy)]
enum Who {
    Only(Service),
    People,
    Administrators,
}

const METHODS: &[(Service, &str, Who)] = &[
    (Gateway, "Status", Who::People),
    (Gateway, "CreateToken", Who::People),
    (Gateway, "ListTokens", Who::People),
    (Gateway, "RevokeToken", Who::People),
    (Orchestrator, "Status", Who::People),
    (Orchestrator, "OpenChannel", Who::Only(Gateway)),
    (Orchestrator, "ListProtocols", Who::People),
    (Orchestrator, "AddProtocol", Who::Administrators),
    (Orchestrator, "RemoveProtocol", Who::Administrators),
    (Egress, "Status", Who::People),
    (Egress, "OpenChannel", Who::Only(Orchestrator)),
    (Egress, "Usage", Who::People),
    (Egress, "SetSecret", Who::Administrators),
    (Egress, "ListSecrets", Who::Administrators),
    (Egress, "RemoveSecret", Who::Administrators),
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Person {
    /// The Unix user name, which owns this person's rows.
    pub name: String,
    pub administrator: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    Service(Service),
    Person(Person),
    Stranger,
}

#[derive(Clone)]
pub struct Access {
    service: Service,
    rootless: bool,
    bus: zbus::Connection,
}

impl Access {
    pub fn new(service: Service, instance: &Instance, bus: zbus::Connection) -> Self {
        Self { service, rootless: matches!(instance, Instance::Rootless(_)), bus }
    }

    /// Checks a call against the table, by the credentials that the kernel gave the bus.
    pub async fn check(&self, call: &Header<'_>) -> Result<Caller> {
        let method = call.member().map_or("", |member| member.as_str());
        let sender = call.sender().ok_or_else(|| Kind::Forbidden.because("the call has no sender"))?;
        let daemon = DBusProxy::builder(&self.bus).cache_properties(zbus::proxy::CacheProperties::No).build().await?;
        let mut caller = self.identify(daemon.get_connection_unix_user(sender.clone().into()).await?);
        // Without separate users, only the name that it holds tells a service from the person who runs it.
        if self.rootless && caller != Caller::Stranger {
            for service in Service::ALL.into_iter().filter(|&service| service != self.service) {
                let owner = daemon.get_name_owner(BusName::try_from(service.bus_name())?).await;
                if owner.is_ok_and(|owner| owner == *sender) {
                    caller = Caller::Service(service);
                    break;
                }
            }
        }
        allow(self.service, method, &caller).map(|()| caller)
    }

    /// As [`Self::check`], for a method that acts in a person's name.
    pub async fn person(&self, call: &Header<'_>) -> Result<Person> {
        match self.check(call).await? {
            Caller::Person(person) => Ok(person),
            _ => Err(Kind::Forbidden.because("only a person may do this")),
        }
    }

    pub fn identify(&self, uid: u32) -> Caller {
        let uid = Uid::from_raw(uid);
        let user = User::from_uid(uid).ok().flatten();
        let name = user.as_ref().map_or_else(|| format!("uid-{uid}"), |user| user.name.clone());
        if self.rootless {
            let own = uid == Uid::effective();
            return if own { Caller::Person(Person { name, administrator: true }) } else { Caller::Stranger };
        }
        classify(name, uid.is_root(), user.is_some_and(|user| is_member(&user)))
    }
}

fn is_member(user: &User) -> bool {
    let (Ok(Some(group)), Ok(name)) = (Group::from_name(PEOPLE_GROUP), std::ffi::CString::new(&*user.name)) else {
        return false;
    };
    nix::unistd::getgrouplist(&name, user.gid).is_ok_and(|groups| groups.contains(&group.gid))
}

/// A service's user is never a person, whatever groups it is in.
fn classify(name: String, root: bool, member: bool) -> Caller {
    match Service::ALL.into_iter().find(|service| service.user() == name) {
        Some(service) => Caller::Service(service),
        None if root || member => Caller::Person(Person { name, administrator: root }),
        None => Caller::Stranger,
    }
}

fn allow(service: Service, method: &str, caller: &Caller) -> Result<()> {
    let who = METHODS.iter().find(|row| row.0 == service && row.1 == method).map(|row| row.2);
    let allowed_to = match (who, caller) {
        (Some(Who::Only(only)), Caller::Service(calling)) if only == *calling => return Ok(()),
        (Some(Who::People), Caller::Person(_)) => return Ok(()),
        (Some(Who::Administrators), Caller::Person(person)) if person.administrator => return Ok(()),
        (Some(Who::Only(only)), _) => format!("the {} service", only.name()),
        (Some(Who::People), _) => format!("members of the group {PEOPLE_GROUP}"),
        (Some(Who::Administrators), _) => "the administrator".into(),
        (None, _) => "nobody".into(),
    };
    Err(Kind::Forbidden.because(format_args!("{}.{method} is for {allowed_to} only", service.bus_name())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allowed(caller: &Caller) -> Vec<String> {
        let rows = METHODS.iter().filter(|(service, method, _)| allow(*service, method, caller).is_ok());
        rows.map(|(service, method, _)| format!("{}.{method}", service.name())).collect()
    }

    #[test]
    fn a_service_in_the_peoples_group_still_reaches_only_its_channel() {
        assert_eq!(allowed(&classify("sim-one-orchestrator".into(), false, true)), ["egress.OpenChannel"]);
        assert_eq!(allowed(&classify("sim-one-gateway".into(), false, true)), ["orchestrator.OpenChannel"]);
    }

    #[test]
    fn a_member_administers_nothing_and_a_stranger_calls_nothing() {
        let member = allowed(&classify("member".into(), false, true));
        assert!(member.contains(&"gateway.CreateToken".into()));
        assert!(!member.iter().any(|method| ["Secret", "AddProtocol", "Channel"].iter().any(|m| method.contains(m))));
        assert!(allowed(&classify("stranger".into(), false, false)).is_empty());
    }

    #[test]
    fn a_method_without_a_row_is_refused_even_to_root() {
        assert!(allow(Egress, "GetSecret", &classify("root".into(), true, true)).is_err());
    }
}
